"""The manual's examples run as written, its links lead somewhere, and it names all that is public."""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import cpe_opt as cpe
from cpe_opt.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
# These need files or programs that the reader brings, which their own tests make.
TESTED_APART = {"recipes.md", "measuring.md", "command-line.md"}


@pytest.fixture(autouse=True)
def _work_in_a_new_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(read(page)) if kind == language]


def commands(code):
    return [shlex.split(line, comments=True)[1:] for line in code.splitlines() if line.startswith("cpe-opt")]


def without_figures(text):
    return re.sub(r"\d[\d.,]*\d|\d", "0", text).splitlines()


def follow(page, capsys):
    """Run a page from top to bottom. A block of text holds lines of what the code before it prints."""
    names, printed = {}, ""
    for language, code in BLOCK.findall(read(page)):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            for command in commands(code):
                # On a busy machine, timings may be too noisy for a certificate.
                assert main(command) in ((0, 3) if command[0] == "time" else (0,))
        elif language == "text":
            assert set(without_figures(code)) <= set(without_figures(printed)), printed
            continue
        printed = capsys.readouterr().out
    return names, printed


def test_the_readme(capsys):
    _, printed = follow("README.md", capsys)
    assert printed.startswith("Certified") and "Best set: Think step by step." in printed


def test_the_tutorial(capsys):
    names, printed = follow("docs/tutorial.md", capsys)
    means = {
        model: sum(names["accuracy"](model, 99 + n) for n in range(40)) / 40 for model in names["models"]
    }
    assert names["result"].best == (max(means, key=means.get),)
    assert f"Best set: {', '.join(model for model in means if means[model] > 0.8)}\n" in printed
    samples = names["result"].to_dataframe().set_index("arm")["samples"]
    assert samples["tree"] < samples["SVM"] / 2
    assert names["result"].verdict in Path("digits.html").read_text("utf-8")


def test_the_page_on_reports(capsys):
    pyplot.switch_backend("agg")
    follow("docs/reports.md", capsys)
    pyplot.close()
    assert {file.name for file in Path().glob("*.*")} == {"routes.html", "arms.png", "routes.pdf"}


@pytest.mark.parametrize(
    "page",
    sorted(
        {page.name for page in ROOT.glob("docs/*.md") if blocks(page, "python")}
        - {"tutorial.md", "reports.md", *TESTED_APART}
    ),
)
def test_any_other_page_runs(page, capsys):
    names, _ = follow(f"docs/{page}", capsys)
    assert names["cpe"] is cpe


def test_the_pages_on_commands_and_workers():
    first_line, *_ = (steps := blocks("docs/command-line.md", "sh")[0]).splitlines()
    subprocess.run(["sh", "-c", first_line], check=True)
    assert [main(command) for command in commands(steps)] == [0, 0, 0, 0]

    Path("score.py").write_text("import sys; print(int(sys.argv[1] == 'polite'))")
    (command,) = commands(*blocks("docs/measuring.md", "sh"))
    assert main([sys.executable if word == "python" else word for word in command]) == 0
    with cpe.Study.open("prompts.db") as study:
        assert study.result().best == ("polite",)

    Path("cluster.py").write_text(*blocks("docs/measuring.md", "python"))
    assert "3, 4" in subprocess.check_output([sys.executable, "cluster.py"], text=True, timeout=300)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_no_link_is_dead():
    dead = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", BLOCK.sub("", read(page))):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append((page.name, name, anchor))
    assert dead == []


def test_the_readme_lists_every_page():
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in read("README.md")] == []


def test_every_public_name_and_setting_is_listed():
    keywords = [
        name for each in (cpe.Study, cpe.explore, cpe.analyze) for name in inspect.signature(each).parameters
    ]
    listed = re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", read("docs/api.md"))))
    assert {*cpe.__all__, *cpe.study.__all__, *keywords} - set(listed) == set()


def test_the_files_and_names_in_the_architecture_exist():
    paths = re.findall(r"`([\w/]+\.py)`", read("docs/architecture.md"))
    assert [
        path for path in paths if not ((ROOT / path).exists() or (ROOT / "cpe_opt" / path).exists())
    ] == []

    classes = {
        name: value
        for module in list(sys.modules)
        if module.startswith(("cpe_opt.", "cpe_solvers."))
        for name, value in vars(sys.modules[module]).items()
    }
    named = re.findall(r"`([A-Z]\w+)\.?(\w*)`", read("docs/architecture.md"))
    assert [name for name, _ in named if name not in classes] == []
    assert [(name, method) for name, method in named if method and not hasattr(classes[name], method)] == []
