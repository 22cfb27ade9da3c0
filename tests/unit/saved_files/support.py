"""Ways in which a file gets saved, and the faults that both YAML files can have."""

import pytest

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed-line-ends": lambda text: text.replace("\n", "\r\n", 3).encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
    "trailing-spaces": lambda text: (text.replace("\n", "  \n") + "\n   \n").encode(),
    "chinese-comments": lambda text: ("# 注意：“勿改”，见＃1\n" + text.replace("\n", "  # 说明：甲，乙\n")).encode(),
    "spaces-after-commas": lambda text: text.replace(",", ",  ").encode(),
}
SAVED_YAML = {
    **SAVED,
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "document-marker": lambda text: f"---\n{text}...\n".encode(),
}


def chain(first, link, length):
    return f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} {link.replace('*', f'*a{n - 1}')}\n" for n in range(1, length))


# Put before a good file. Expanded, a bomb would take all memory, so a test that ends shows that it was not.
YAML_FAULTS = {
    "wide-colon": ("a：1\n", "line 1 has a full-width colon (U+FF1A) after its key"),
    "wide-colon-after-a-bom": ("\ufeffa：\n  b: 1\n", "line 1 has a full-width colon"),
    "wide-colon-in-utf-16": ("a：1\n".encode("utf-16"), "line 1 has a full-width colon"),
    "wide-comma": ("a: {b: 1，c: 2}\n", "line 1 is not valid YAML: it has a full-width comma (U+FF0C)"),
    "wide-comment": ("＃ 说明\n", "line 1 has a full-width number sign (U+FF03)"),
    "wide-indent": ("a:\n\u3000b: 1\n", "line 2 has an ideographic space (U+3000) in its indentation"),
    "wide-blank-line": ("a: 1\n\u3000\n", "line 2 has an ideographic space"),
    "no-break-space": ("a:\u00a01\n", "line 1 has a no-break space (U+00A0) after its colon"),
    "curly-quotes": ("a: “b”\n", "line 1 has a left double quotation mark (U+201C) around its value"),
    "password-read-as-a-tag": ("a: !hunter2\n", "line 1 has a value that starts with ! or &"),
    "password-read-as-an-anchor": ("a: &hunter2\n", "line 1 has a value that starts with ! or &"),
    "tab": ("a:\n\tb: 1\n", "line 2 is not valid YAML: it is indented with a tab"),
    "markdown-fence": ("```yaml\n", "line 1 is not valid YAML: it is the fence of a Markdown block"),
    "two-documents": ("a: 1\n---\n", "line 2 is not valid YAML: it starts a second document"),
    "control-character": ("a: 1\n\x1a", "line 2 has the control character U+001A"),
    "gbk": ("a: 1\n# 说明\n".encode("gbk"), "line 2 is not UTF-8 text"),
    "utf-16-without-its-mark": ("a: 1\n".encode("utf-16-le"), "not UTF-8 text"),
    "too-large": ("#" * 256 * 1024, "larger than 256 KiB"),
    "alias-bomb": (chain("[x]", "[*, *]", 45), "an alias that repeats itself"),
    "merge-bomb": (chain("{x: 1}", "{<<: [*, *]}", 45), "an alias that repeats itself"),
    "pairs-bomb": (chain("[x]", "!!pairs [k: *, l: *]", 45), "an alias that repeats itself"),
    "long-text-bomb": (f"a: &a {'x' * 150_000}\nb: [{'*a, ' * 15_000}]\n", "line 2 takes the file past"),
    "alias-loop": ("a: &a [*a]\n", "an alias that repeats itself"),
    "deep": ("[" * 200_000, "line 1 is nested too deeply"),
    "deep-through-aliases": (chain("x", "[" * 40 + "*" + "]" * 40, 30), "line 3 is nested too deeply"),
}


def each(cases, names="save"):
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


def spoilt(fault, text):
    if isinstance(fault, str):
        return (fault + text).encode()
    return fault + (text.encode("utf-16")[2:] if fault.startswith(b"\xff\xfe") else text.encode())
