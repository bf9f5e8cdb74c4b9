"""Splitting a shell script into simple commands, in one pass. It accepts any text, and expands nothing."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from traceqa.workspace.operations.printing import unescaped

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"(\d?|&)(>>|>\||>&|>|<<<|<<-|<<|<&|<)(?!\()")
_SEPARATOR = re.compile(r"&&|\|\||\|&?|;;?|&|\n")
_PLAIN = re.compile(r"[^ \t\n;&|<>()'\"\\$`]+")
_PLAIN_WORD = re.compile(r"[\w./=-]++(?![^ \t\n;&|])")
_PLAIN_IN_QUOTES = re.compile(r'[^"\\$`]+')
_SINGLE_QUOTED = re.compile(r"'([^']*)'?")
_ANSI_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'?", re.S)
_VARIABLE = re.compile(r"\$(?:\w+|\{[^}]*\}?|[@*#?$!-])|`[^`]*`?")
_IN_SUBSTITUTION = re.compile(r"""[()]|'[^'\n]*'|"[^"\n$]*"|<<-? ?['"]?(\w+)""")
_WILDCARD = re.compile(r"[*?]|\{[^{}]*(?:,|\.\.)")
_ESCAPE_OR_EXPANSION = re.compile(r"\\([$`\\\n])|(\$[\w{(@*#?$!-]|`)")


class Word(NamedTuple):
    """A word without its quotes. An expansion stays as it was written."""

    text: str
    expands: bool = False


class Output(NamedTuple):
    """A redirection into a file."""

    target: Word
    appends: bool
    is_stdout: bool


@dataclass
class SimpleCommand:
    """A program with its arguments and redirections. A parenthesis is a command of its own."""

    joined_by: str  # The operator before it, such as && or |.
    words: list[Word] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    input_text: Word | None = None  # From a here-document or a here-string.
    input_file: Word | None = None
    is_cut: bool = False  # Its here-document never ends.


class _OpenDocument(NamedTuple):
    """A here-document whose text starts on the next line."""

    command: SimpleCommand
    delimiter: str
    is_quoted: bool
    strips_tabs: bool


def parse_script(script: str) -> list[SimpleCommand]:
    return _ScriptParser(script).parse()


class _ScriptParser:
    """Holds the position in the script."""

    def __init__(self, script: str) -> None:
        self._script = script
        self._position = 0
        self._documents: list[_OpenDocument] = []

    def parse(self) -> list[SimpleCommand]:
        commands = [SimpleCommand(";")]
        while self._take(_BLANKS) and self._position < len(self._script):
            command = commands[-1]
            if redirection := self._take(_REDIRECTION):
                self._redirect(command, *redirection.groups())
            elif separator := self._take(_SEPARATOR):
                if separator[0] == "\n":
                    self._read_documents()
                if command.words or command.outputs:  # Otherwise a line has ended after an operator.
                    commands.append(SimpleCommand(separator[0]))
            elif self._next_is("("):
                commands += [SimpleCommand(command.joined_by, [Word("(")]), SimpleCommand(command.joined_by)]
                self._position += 1
            elif self._next_is(")"):
                commands.append(SimpleCommand(";", [Word(")")]))
                self._position += 1
            else:
                command.words.append(self._word())
        self._read_documents()
        return [command for command in commands if command.words or command.outputs]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._script, self._position)
        if found:
            self._position = found.end()
        return found

    def _next_is(self, *starts: str) -> bool:
        return self._script.startswith(starts, self._position)

    def _redirect(self, command: SimpleCommand, descriptor: str, operator: str) -> None:
        self._take(_BLANKS)
        start = self._position
        word = self._word()
        if operator == "<<<":
            command.input_text = Word(f"{word.text}\n", word.expands)
        elif operator.startswith("<<"):
            is_quoted = self._script[start : self._position] != word.text
            self._documents.append(_OpenDocument(command, word.text, is_quoted, strips_tabs=operator == "<<-"))
        elif operator == "<":
            command.input_file = word
        elif not operator.endswith("&"):
            command.outputs.append(Output(word, appends=operator == ">>", is_stdout=descriptor in ("", "1", "&")))

    def _word(self) -> Word:
        if whole := self._take(_PLAIN_WORD):  # Most words are of one plain piece.
            return Word(whole[0])
        pieces = []
        while True:
            if plain := self._take(_PLAIN):
                pieces.append(Word(plain[0], expands=_WILDCARD.search(plain[0]) is not None))
            elif quoted := self._take(_SINGLE_QUOTED):
                pieces.append(Word(quoted[1]))
            elif quoted := self._take(_ANSI_QUOTED):
                pieces.append(Word(unescaped(quoted[1])))
            elif self._next_is('"'):
                pieces += self._double_quoted()
            elif self._next_is("\\"):
                pieces.append(Word(self._escaped_character()))
            elif self._next_is("$", "`", "<(", ">("):
                pieces.append(self._expansion())
            else:
                return Word("".join(piece.text for piece in pieces), any(piece.expands for piece in pieces))

    def _double_quoted(self) -> list[Word]:
        pieces = []
        self._position += 1
        while self._position < len(self._script) and not self._next_is('"'):
            if plain := self._take(_PLAIN_IN_QUOTES):
                pieces.append(Word(plain[0]))
            elif self._next_is("\\"):
                character = self._escaped_character()
                pieces.append(Word(character if character in '$`"\\' else f"\\{character}"))
            else:
                pieces.append(self._expansion())
        self._position = min(self._position + 1, len(self._script))
        return pieces

    def _escaped_character(self) -> str:
        character = self._script[self._position + 1 : self._position + 2]
        self._position += 1 + len(character)
        return character.replace("\n", "")

    def _expansion(self) -> Word:
        start = self._position
        if self._next_is("$(", "<(", ">("):
            self._skip_substitution()
        elif not self._take(_VARIABLE):
            self._position += 1
            return Word("$")
        return Word(self._script[start : self._position], expands=True)

    def _skip_substitution(self) -> None:
        depth = 0
        while token := _IN_SUBSTITUTION.search(self._script, self._position):
            self._position = token.end()
            if token[1] and not token[1].isdigit():  # A number follows a shift, as in $((1 << 4)).
                self._lines_until(token[1], strips_tabs=True)
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if depth == 0:
                return
        self._position = len(self._script)

    def _read_documents(self) -> None:
        for document in self._documents:
            text, has_ended = self._lines_until(document.delimiter, document.strips_tabs)
            document.command.input_text = Word(text) if document.is_quoted else _unquoted_document(text)
            document.command.is_cut = not has_ended
        self._documents = []

    def _lines_until(self, delimiter: str, strips_tabs: bool) -> tuple[str, bool]:
        """The text before the delimiter's line, and whether there is such a line."""
        lines: list[str] = []
        while self._position < len(self._script):
            end = self._script.find("\n", self._position)
            if end < 0:
                end = len(self._script)
            line = self._script[self._position : end]
            self._position = min(end + 1, len(self._script))
            if strips_tabs:
                line = line.lstrip("\t")
            if line == delimiter:
                return "".join(lines), True
            lines.append(f"{line}\n")
        return "".join(lines), False


def _unquoted_document(text: str) -> Word:
    expands = any(found[2] for found in _ESCAPE_OR_EXPANSION.finditer(text))
    return Word(_ESCAPE_OR_EXPANSION.sub(lambda found: found[2] or found[1].strip("\n"), text), expands)
