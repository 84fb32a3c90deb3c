"""Times in the admin's lists, written as on its other pages."""

DATETIME_FORMAT = "Y-m-d H:i:s T"
