"""Each forked worker gets connections of its own: gunicorn --preload -w 4 with_django:app"""

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from txrocket import Message
from txrocket.blocking import Producer

producer = Producer()
producer.start()


@require_POST
def place(request: HttpRequest, order: str) -> JsonResponse:
    return JsonResponse(producer.send(Message("Orders", order)).status.name, safe=False)


urlpatterns = [path("orders/<order>", place)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
app = get_wsgi_application()
