from twisted.application.service import ServiceMaker

namesrv = ServiceMaker(
    "txrocket name server", "txrocket.namesrv.tap", "A RocketMQ name server.", "rocket-namesrv"
)
broker = ServiceMaker(
    "txrocket broker", "txrocket.broker.tap", "A RocketMQ broker.", "rocket-broker"
)
