"""The web app: QA agents as columns over a store."""
