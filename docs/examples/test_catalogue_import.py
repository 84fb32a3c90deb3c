import catalogue_import
from catalogue_import import PRODUCTS, Report, download, import_catalogue


def test_every_page_is_imported(flows):
    run = flows.start(import_catalogue, {"supplier": "acme"})
    assert run.result == Report(imported=1000, failed_pages=[])
    assert PRODUCTS["acme-19-49"] == 149


def test_a_page_that_keeps_failing_is_reported(flows, monkeypatch):
    def broken_on_page_7(supplier, page):
        if page == 7:
            raise ConnectionError("502 from the supplier")
        return download(supplier, page)

    monkeypatch.setattr(catalogue_import, "download", broken_on_page_7)
    run = flows.start(import_catalogue, {"supplier": "acme"})
    assert run.state() == {"imported": 950}
    flows.advance("5m")  # through the retries
    assert run.result == Report(imported=950, failed_pages=[7])
