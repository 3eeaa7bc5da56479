"""A griffe extension that fits mpdata's docstrings to the API reference."""

import re

import griffe


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        # Griffe shows a doctest as code only under the plural heading.
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        # WithLabel makes a property, which griffe cannot tell from the source.
        for name, method in cls.functions.items():
            if any(each.callable_path.endswith(".WithLabel") for each in method.decorators):
                attribute = griffe.Attribute(name, docstring=method.docstring, lineno=method.lineno)
                attribute.labels.add("property")
                cls.set_member(name, attribute)
