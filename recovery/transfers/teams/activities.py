"""The parts of an inbound activity that Bide reads."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from recovery.transfers.models import Conversation
from recovery.values import checked_text

Id = Annotated[str, AfterValidator(lambda value: checked_text(value, "id", 512, blank=True))]
Address = Annotated[str, AfterValidator(lambda value: checked_text(value, "url", 16_384))]


class Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        return (
            {key: item for key, item in given.items() if item is not None}
            if isinstance(given, dict)
            else given
        )


class Account(Part):
    id: Id = ""
    name: str = ""
    aad_object_id: UUID | None = None


class Chat(Part):
    id: Id = ""
    conversation_type: str = ""
    tenant_id: str = ""


class ChannelData(Part):
    tenant: Account = Account()


class Activity(Part):
    type: str
    name: str = ""
    action: str = ""
    channel_id: str
    service_url: Id
    sender: Account = Field(Account(), alias="from")
    conversation: Chat = Chat()
    channel_data: ChannelData = ChannelData()
    reply_to_id: Id = ""
    value: Any = None

    @property
    def tenant(self) -> str:
        return (self.channel_data.tenant.id or self.conversation.tenant_id).lower()


# By the name of an invoke: its handler, which gives the body of the answer. Apps add theirs in `ready()`.
INVOKES: dict[str, Callable[[Conversation, Activity], dict[str, Any]]] = {}


class UploadInfo(Part):
    name: Id
    file_type: Id = ""
    unique_id: Id
    upload_url: Address = Field(repr=False)
    content_url: Address = Field(repr=False)


class Context(Part):
    transfer: UUID


class Callback(Part):
    """A click on a consent card."""

    action: Literal["accept", "decline"]
    context: Context
    upload_info: UploadInfo | None = None

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        if self.action == "accept" and self.upload_info is None:
            raise ValueError("an accept needs uploadInfo")
        return self
