import re

from playwright.sync_api import expect

from tests.dashboard import shop
from tests.dashboard.finding import kill

PAGES = ["", "workers", "periodic", "records", "commission", "pipelines/payments/dead"]
CONTROLS = ["button", "link", "checkbox", "textbox", "searchbox", "img"]


def test_every_page_fits_a_phone_and_names_its_controls(page, stack):
    kill(shop.payments, "unbroken" * 200)
    stack.records.add(2**62, status=5, user_id=2**62, assessment_type_id=2**62)
    page.set_viewport_size({"width": 360, "height": 740})
    for path in PAGES:
        page.goto(f"/#/{path}")
        expect(page.get_by_role("heading", level=1)).to_have_count(1)
        expect(page.get_by_text("Loading…")).to_have_count(0)
        if "dead" in path:
            page.get_by_role("button", name="unbroken").click()
        overflowing = (
            "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.outerHTML)"
        )
        assert page.locator("html, section").evaluate_all(overflowing) == [], path
        assert [role for role in CONTROLS if page.get_by_role(role, name=re.compile("^$")).count()] == [], (
            path
        )


def test_the_colours_follow_the_system(page):
    page.goto("/#/no-such-page")
    expect(page.get_by_text("There is no such page.")).to_be_visible()
    for scheme, is_bright in [("light", True), ("dark", False)]:
        page.emulate_media(color_scheme=scheme)
        red, *_ = re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (int(red) > 128) == is_bright
