"""The engine, which replays flows over their histories. Other apps use it through `extension`."""
