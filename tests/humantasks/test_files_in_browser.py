"""Attachments and uploads in Chromium, under the content security policy, and the limits of a real server."""

import http.client
import io

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect
from pydantic import BaseModel

import bide
from tests.humantasks.test_browser import PHONE, check, press
from tests.support.api import person
from tests.support.browser import sign_in

# The share of a canvas that is dark.
INK = """canvas => {
  const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((value, at) => at % 4 == 0 && value < 100).length / (data.length / 4);
}"""


class Booking(BaseModel):
    account: str
    receipt: bide.File


class Reason(BaseModel):
    reason: str


def typeset(trailer=""):
    """Two pages in a standard font, which the file does not hold."""
    page = "<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents {} 0 R/Resources<</Font<</F 3 0 R>>>>>>"
    texts = [f"BT /F 40 Tf 60 740 Td ({text}) Tj ET" for text in ("Invoice 4471", "Total 14,994.00")]
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[4 0 R 5 0 R]/Count 2>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        *map(page.format, (6, 7)),
        *(f"<</Length {len(text)}>>\nstream\n{text}\nendstream" for text in texts),
    ]
    body = "".join(f"{number} 0 obj\n{one}\nendobj\n" for number, one in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF"


def scan(mode, format="PDF"):
    """A quarter of it is black. In a PDF, Pillow saves mode 1 as a fax, and RGBA as JPEG 2000."""
    image = Image.new("RGB", (400, 200), "white")
    ImageDraw.Draw(image).rectangle((0, 0, 199, 99), "black")
    image.convert(mode).save(content := io.BytesIO(), format)
    return content.getvalue()


@pytest.fixture
def web(cluster, settings):
    settings.PASSWORD_HASHERS = settings.PASSWORD_HASHERS[1:]  # one that the web process knows
    return cluster.web(BIDE_FILES=settings.MEDIA_ROOT, BIDE_MAX_UPLOAD="1MiB", BIDE_MAX_FILE="100MiB")


def test_an_invoice_is_read_and_a_receipt_uploaded_on_a_phone(web, flows, asking, chromium):
    person("fay", groups=["finance"])
    locked = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'1' * 64}>/U<{'2' * 64}>>>"
    files = {
        "invoice.pdf": typeset(),
        "fax.pdf": scan("1"),
        "jpeg2000.pdf": scan("RGBA"),
        "photo": scan("RGB", "JPEG"),
        "locked.pdf": typeset(locked),
        "damaged.pdf": "%PDF-1.4 and no more",
    }
    outcomes = {"approved": Booking, "send_back": Reason, "rejected": None}
    task = asking(attachments=[bide.File.save(*one) for one in files.items()], outcomes=outcomes).task
    with chromium.new_context(**PHONE) as phone:
        page = phone.new_page()
        page.goto(f"{web.url}/inbox/{task.id}/")
        sign_in(page, "fay")
        invoice, fax, jpeg2000, photo, locked, damaged = page.locator(".attachment").all()
        expect(locked).to_contain_text("protected by a password")
        expect(damaged).to_contain_text("may be damaged")
        expect(invoice.get_by_role("group", name="Page 2 of 2")).to_have_text("Total 14,994.00")
        assert invoice.locator("canvas").first.evaluate(INK) > 0.001
        for scanned in (fax, jpeg2000):
            assert scanned.locator("canvas").evaluate(INK) == pytest.approx(0.25, abs=0.02)
        expect(photo.locator("img")).to_have_js_property("naturalWidth", 400)
        invoice.get_by_role("button", name="Zoom in").click()
        assert invoice.locator(".pdf-page").first.bounding_box()["width"] > PHONE["viewport"]["width"]

        receipt = page.get_by_label("Receipt")
        receipt.set_input_files({"name": "big.txt", "mimeType": "text/plain", "buffer": b"x" * (2**20 + 1)})
        expect(page.get_by_text("It can be at most 1 MiB.")).to_be_visible()
        receipt.set_input_files({"name": "paid.txt", "mimeType": "text/plain", "buffer": b"paid"})
        expect(page.get_by_text("paid.txt")).to_be_visible()
        page.get_by_label("Account").fill("4400")
        expect(page.get_by_text("Draft saved")).to_be_visible()
        page.reload()
        expect(page.get_by_text("paid.txt")).to_be_visible()
        expect(damaged).to_contain_text("may be damaged")
        check(page, "files")
        press(page, "Approve")
    flows.settle()
    with asking.answers[0].values.receipt.open() as content:
        assert content.read() == b"paid"


def test_a_large_body_is_refused_before_it_is_sent(web):
    key = {"Authorization": f"Bearer {person('ann').key}"}

    def status(path, headers, body=b""):
        connection = http.client.HTTPConnection(web.url.removeprefix("http://"), timeout=30)
        try:
            connection.putrequest("POST", path)
            for header in headers.items():
                connection.putheader(*header)
            connection.endheaders(body)
            return connection.getresponse().status
        finally:
            connection.close()

    large, huge = {"Content-Length": 50 * 2**20}, {"Content-Length": 2**30}
    assert status("/inbox/login/", large | {"Accept": "text/html"}) == 413
    assert status("/answer/brl_none", large) == 413
    assert status("/api/v1/files", large) == 401
    assert status("/api/v1/files", huge | key) == 413
    one_over = 12 * 2**20 + 1
    endless = b"%x\r\n" % 2**30 + b"x" * one_over
    assert status("/inbox/login/", {"Transfer-Encoding": "chunked"}, endless) == 413
    form = (
        b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%s\r\n--b--\r\n' % endless
    )
    multipart = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": len(form)}
    assert status("/api/v1/files", key | multipart, form) == 201
