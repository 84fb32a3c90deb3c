"""The suppression list: addresses that bounced, complained or unsubscribed."""
