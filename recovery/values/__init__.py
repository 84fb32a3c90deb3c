"""Values as they are saved: JSON text, written and read through annotations.

A saved value is one line of plain JSON. If that line would not read back as the value, a second line of
corrections follows it. So read saved text with `Codec.decode` or `shown`, never with `json.loads`.
"""

from recovery.base.text import checked_text
from recovery.values.codec import JSON, Codec
from recovery.values.digests import canonical, digest
from recovery.values.limits import MAX_DEPTH, check_depth
from recovery.values.numbers import dump_json, parse_json
from recovery.values.saved_text import Saved, same_saved, shown, shown_exactly, shown_text
