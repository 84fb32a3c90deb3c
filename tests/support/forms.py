"""A page's form, read and sent as a browser would."""

from html.parser import HTMLParser


class Page(HTMLParser):
    """The form that `url` shows. It can be sent many times, as from a tab that stays open."""

    def __init__(self, client, url, response=None):
        super().__init__()
        self.client, self.url, self.response = client, url, response or client.get(url)
        self.fields, self._inside, self._select, self._text = {}, False, None, None
        self.feed(self.response.text)

    def submit(self, follow=True, **changes):
        """Send it with these changes. None or False leaves a field out, as an unticked box is."""
        data = {name: value for name, value in (self.fields | changes).items() if value is not None}
        data = {name: "on" if value is True else value for name, value in data.items() if value is not False}
        return self.client.post(self.url, data, follow=follow)

    def then(self, **changes):
        """The page that answers it, such as a confirmation."""
        return Page(self.client, self.url, self.submit(**changes))

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name, kind = given.get("name") or "", given.get("type")
        if tag == "form":
            self._inside = given.get("method") == "post" and given.get("id") != "logout-form"
        elif not self._inside or "disabled" in given or "__prefix__" in name:
            return
        elif tag == "input" and name and kind not in ("submit", "button", "file"):
            if kind not in ("checkbox", "radio"):
                self.fields.setdefault(name, []).append(given.get("value") or "")
            elif "checked" in given:
                self.fields.setdefault(name, []).append(given.get("value") or "on")
        elif tag == "textarea":
            self._text, self.fields[name] = name, [""]
        elif tag == "select":
            self._select = name, "multiple" in given
        elif tag == "option" and self._select:
            name, multiple = self._select
            if multiple and "selected" in given:
                self.fields.setdefault(name, []).append(given["value"])
            elif not multiple and ("selected" in given or name not in self.fields):
                self.fields[name] = [given.get("value") or ""]

    def handle_data(self, data):
        if self._text:
            self.fields[self._text] = [data.removeprefix("\n")]

    def handle_endtag(self, tag):
        if tag == "form":
            self._inside = False
        elif tag in ("select", "textarea"):
            self._select = self._text = None
