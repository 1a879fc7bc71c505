"""XML and YAML, read as plain data: entities and tags are refused, and nesting is limited."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import DefusedXmlException, ElementTree

from ssdcli.core.errors import LimitError, SsdError
from ssdcli.core.files import MAX_NESTING, check_size, read_text, too_deep

MAX_XML_BYTES = 2**28
MAX_YAML_BYTES = 2**20


def read_xml(path: Path) -> Element:
    check_size(path, MAX_XML_BYTES)
    depth = 0
    try:
        with path.open("rb") as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):  # noqa: B007
                depth += 1 if event == "start" else -1
                if depth > MAX_NESTING:
                    raise too_deep(path)
    except DefusedXmlException:
        raise LimitError(
            f"{path} declares XML entities, which are never expanded. Remove its DOCTYPE."
        ) from None
    except (ParseError, ValueError, LookupError) as error:
        raise SsdError(f"{path} is not valid UTF-8 XML: {error}. Mend it or export it again.") from None
    return element  # the root ends last


def read_yaml(path: Path) -> Any:
    """Every value stays a string, so classes named `no` or `010` keep their names."""
    text, depth = read_text(path, MAX_YAML_BYTES), 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise too_deep(path)
            if tag := getattr(event, "tag", None):
                raise LimitError(
                    f"{path} has the YAML tag '{tag}', and tags are never run. Write plain values."
                )
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise SsdError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Mend it.") from None
