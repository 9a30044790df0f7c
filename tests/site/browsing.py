"""What the site's Chromium tests share."""

MARKUP = "</script><img src=//example.com/x onerror=alert(1)>"


def open_chart(page, url=None):
    """The legend's rows, once the chart is drawn."""
    if url:
        page.goto(url)
    page.wait_for_selector("#chart[data-ready]")
    return page.locator("#legend > li:visible")


def open_diff(page, url=None):
    if url:
        page.goto(url)
    page.wait_for_selector("#sides[data-ready]")
    return page.locator("#list > li")


def cells(page, rows, *names):
    """For each row, the text of its cells of these classes, without the small print."""
    script = """(rows, names) => rows.map((row) => names.map((name) => {
        const cell = row.querySelector(`.${name}`).cloneNode(true);
        for (const small of cell.querySelectorAll("small")) small.remove();
        return cell.textContent.trim();
    }))"""
    return [tuple(row) for row in page.locator(rows).evaluate_all(script, names)]
