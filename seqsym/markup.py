"""These functions escape users' words, so that they stay plain text in Markdown and LaTeX."""

import html
import re

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # Without braces, LaTeX would read these signs as arguments of the line break before them.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
    "²": "$^2$",
    "⁻": "$^-$",
    "¹": "$^1$",
    "·": r"$\cdot$",
    "–": "--",
    "‖": r"$\|$",
    "ᵀ": r"$^\top$",
    "×": r"$\times$",
    "…": r"\ldots{}",
    "↓": r"$\downarrow$",
    "↑": r"$\uparrow$",
    "\n": " ",
    "\r": " ",
}


def markdown_text(words: str) -> str:
    one_line = html.escape(words.replace("\n", " "), quote=False)
    return re.sub(r"[\\`*_\[\]|#~$]", r"\\\g<0>", one_line)


def latex_text(words: str) -> str:
    return words.translate(str.maketrans(_LATEX))
