"""What every CSV file that holds users' text needs."""


def csv_text(text: str) -> str:
    """A cell that a spreadsheet shows as text. It would run one that starts like a formula, even in quotes."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
