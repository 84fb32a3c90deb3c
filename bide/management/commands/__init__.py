"""Commands that come with the app `bide`."""
