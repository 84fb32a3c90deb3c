"""What every list in the admin does with the filters in its address."""

from typing import Any

from django.contrib import messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.db import DataError, transaction
from django.http import HttpRequest
from unfold.admin import ModelAdmin

from recovery.admin.alarms import ALARMS, AlarmFilter


class FilteredAdmin(ModelAdmin):
    def get_list_filter(self, request: HttpRequest) -> Any:
        return [*([AlarmFilter] if ALARMS.get(self.model) else []), *super().get_list_filter(request)]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        """Django checks a filter's value as it builds the query, but one out of range fails only later."""
        try:
            with transaction.atomic():
                return super().get_changelist_instance(request)
        except (IncorrectLookupParameters, DataError, OverflowError, ValueError) as error:
            if not request.GET:
                raise
            messages.error(
                request, "A filter or page in the address cannot be used, so this is the whole list."
            )
            raise IncorrectLookupParameters from error
