from django.urls import path

from recovery.transfers import api, bot

routers = [api.router]
urlpatterns = [path("teams/messages", bot.messages, name="bide-teams-messages")]
