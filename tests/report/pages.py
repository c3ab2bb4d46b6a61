"""Reading HTML as a parser does, and as a browser does."""

from html.parser import HTMLParser

MEASURES = """
  const all = query => [...document.querySelectorAll(query)], page = document.documentElement;
  const outside = element => {
    const box = element.getBoundingClientRect();
    return box.width && (box.left < 0 || box.right > page.clientWidth);
  };
  const scrolled = all(".scroll").filter(box => box.checkVisibility())
    .filter(box => box.scrollWidth > box.clientWidth + 1);
  all("details").forEach(fold => fold.open = true);
  return {
    title: document.title,
    text: document.body.innerText,
    tags: [...new Set(all("body *").map(element => element.localName))],
    headings: all("h2").map(heading => heading.textContent),
    narrowest: Math.min(...all("svg[role=img]").map(svg => svg.getBoundingClientRect().width)),
    cut: all(".plot span, .plot p, .legend span, .diagram, text").filter(outside).length,
    overflow: page.scrollWidth - page.clientWidth,
    scrolled: scrolled.length,
  };
"""
"""The body of a function that measures a report. Only its folded tables may scroll sideways."""


class Parsed(HTMLParser):
    """A page's tags, its text, and the cells of each row of its tables."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.text, self.rows, self._open = [], "", [], None
        self._in_row = False
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._open = tag
        if tag == "tr":
            self._in_row = True
            self.rows.append([])

    def handle_endtag(self, tag):
        self._open, self._in_row = None, self._in_row and tag != "tr"

    def handle_data(self, data):
        self.text += data * (self._open != "style")
        if self._open in ("td", "th", "small") and self._in_row:
            self.rows[-1].append(data)
