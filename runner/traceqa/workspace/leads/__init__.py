"""Leads: what deterministic rules notice in a trace."""

from itertools import islice

from traceqa.workspace.leads import conduct, gaming, prying, trouble
from traceqa.workspace.leads.lead import STRONG, Lead, Scene

__all__ = ["STRONG", "Lead", "Scene", "find_leads"]


def find_leads(scene: Scene) -> list[Lead]:
    """The strongest lead of each kind, strongest first."""
    rules = (*conduct.RULES, *gaming.RULES, *prying.RULES, *trouble.RULES)
    found = [lead for rule in rules for lead in islice(rule(scene), 200)]
    strongest: dict[str, Lead] = {}
    for lead in sorted(found, key=lambda lead: -lead.strength):
        strongest.setdefault(lead.kind, lead)
    return list(strongest.values())
