"""What the names that users type stand for."""

import importlib
import sys

import pytest

from barrow import ConfigError, catalog


def declaring(*names):
    lines = [f"{name} = barrow.pipeline(barrow.RedisList({name!r}))(lambda job: None)" for name in names]
    return "\n".join(["import barrow", *lines, ""])


TIDY = "@barrow.periodic('0 * * * *')\ndef tidy(): ...\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules in the working directory, and forgets them afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(path, code):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(code)
        importlib.invalidate_caches()

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in ("shop", "mail", "emails")]:
        del sys.modules[name]


def names(*specs):
    return [item.name for item in catalog.load(specs)]


@pytest.mark.parametrize("spec", ["shop", "shop.py", "./shop.py"])
def test_a_module_stands_for_each_pipeline_and_periodic_job_in_it_once(write, spec):
    more = "more = [barrow.pipeline(barrow.RedisList(n), name=n)(lambda job: None) for n in ('eu', 'us')]"
    write("shop.py", declaring("emails", "refunds") + "alias = emails\n" + TIDY + more)
    assert names(spec, "shop:refunds") == ["emails", "refunds", "tidy", "eu", "us"]
    assert names("shop:eu") == ["eu"]


def test_what_it_imports_runs_only_if_it_exports_that(write):
    write("mail.py", declaring("emails", "letters"))
    write("shop.py", "from mail import emails, letters\n__all__ = ['letters']\n" + declaring("refunds"))
    assert names("shop") == ["letters", "refunds"]
    assert names("shop:emails") == ["emails"]


def test_a_package_declares_what_it_imports_from_its_own_modules(write):
    write("shop/__init__.py", "from .mail import emails\nfrom shop.money import refunds")
    write("shop/mail.py", declaring("emails"))
    write("shop/money.py", "from .mail import emails\n" + declaring("refunds"))
    assert (names("shop"), names("shop.money")) == (["emails", "refunds"], ["refunds"])


def test_a_periodic_job_of_a_pipeline_comes_once(write):
    owner = "jobs = barrow.pipeline(barrow.RedisList('jobs'), periodic=[tidy])(lambda job: None)"
    write("shop.py", declaring() + TIDY + owner)
    assert [pipeline.name for item in catalog.load(["shop"]) for pipeline in item.pipelines()] == [
        "jobs",
        "tidy",
    ]


def test_a_short_name_finds_what_a_configured_module_declares(write, monkeypatch):
    write("emails.py", declaring("emails", "reports") + TIDY)
    monkeypatch.setenv("BARROW_PIPELINES", "absent,emails")
    assert names("emails") == ["emails", "reports", "tidy"]
    assert names("reports", "tidy") == ["reports", "tidy"]
    assert [catalog.find(name).source.address for name in ("emails", "reports")] == [
        "list:emails",
        "list:reports",
    ]
    monkeypatch.setenv("BARROW_PIPELINES", "emails")
    assert catalog.find_periodic("tidy").name == "tidy"


@pytest.mark.parametrize(
    ("code", "spec", "said"),
    [
        ("x = 1", "shop", "the module shop declares no pipeline or periodic job"),
        ("from mail import emails", "shop", "__all__ to run that: emails"),
        ("", "shpo", "there is no pipeline or module shpo: .* reports"),
        ("", "no-such", "there is no pipeline or module no-such"),
        ("import absent", "shop", "cannot import shop from here: No module named 'absent'"),
        (declaring("emails"), "shop:emials", "shop has no pipeline emials; it has emails"),
    ],
)
def test_a_name_that_gives_nothing_says_why(write, code, spec, said):
    write("mail.py", declaring("emails"))
    write("shop.py", code)
    with pytest.raises(ConfigError, match=said):
        catalog.load([spec])


def test_a_command_for_one_pipeline_refuses_a_module_of_several(write):
    write("shop.py", declaring("emails", "refunds"))
    with pytest.raises(ConfigError, match="name one of shop:emails, shop:refunds"):
        catalog.find("shop")
