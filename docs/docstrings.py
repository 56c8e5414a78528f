"""Turns the plain text of docstrings into Markdown, for the API reference."""

import re

import griffe

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
CODE_OR_STAR = re.compile(rf"({EXAMPLE.pattern}|`[^`]*`|^\*+\w+$)|\*", re.MULTILINE)
#: Private defaults, and what to show for them.
SENTINELS = {"_KEEP": "...", "_RAISE": '"raise"'}


def as_markdown(text):
    # Shapes such as (*batch, *sizes) would otherwise be set in italics.
    text = CODE_OR_STAR.sub(lambda match: match[1] or r"\*", text)
    return text if "\nExamples\n" in text else EXAMPLE.sub(r"```pycon\n\g<0>\n```", text)


class PlainText(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = as_markdown(obj.docstring.value)

    def on_attribute_instance(self, *, attr, agent, **_):
        """An attribute is described by a `#:` comment on the line above it."""
        above = agent.code.splitlines()[attr.lineno - 2].strip()
        if above.startswith("#: ") and not attr.docstring:
            attr.docstring = griffe.Docstring(as_markdown(above[3:]), parent=attr)

    def on_function(self, *, func, **_):
        for parameter in func.parameters:
            parameter.default = SENTINELS.get(str(parameter.default), parameter.default)
