from servestatic.middleware import ServeStaticMiddleware

from config import middleware


class IndexedOnce(ServeStaticMiddleware):
    """Each test client builds its own middleware, which would index every static file again."""

    index = {}

    def add_files_from_finders(self):
        if not self.index:
            super().add_files_from_finders()
            self.index.update(self.files)
        self.files = self.index


def static_files(inner):
    return middleware.static_files(inner, IndexedOnce)
