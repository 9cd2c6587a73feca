"""Which cited pages are listed under an answer."""

from bot.tools.citations import append_sources, extract_citations


def test_only_http_urls_are_linked_and_none_twice():
    urls = ["javascript:alert(1)", "https://bank.example@evil.example/", "https://a.example/x y>", "http://b.example"]
    sources = extract_citations({"citations": [{"url": url, "title": None} for url in urls]})
    assert append_sources("See [b](http://b.example).", sources) == (
        "See [b](http://b.example).\n\nSources: [a.example](https://a.example/x%20y%3E)"
    )
