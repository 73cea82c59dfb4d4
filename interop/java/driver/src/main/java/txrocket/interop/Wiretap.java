package txrocket.interop;

import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/**
 * Chooses one client's header encoding, and notes who answered it and in which encoding.
 * The usual switch is a system property, which would cost a JVM for each encoding.
 */
final class Wiretap implements RPCHook {
    private final SerializeType encoding;
    private final RPCHook signer;
    private final Set<Map<String, Object>> exchanges = ConcurrentHashMap.newKeySet();

    Wiretap(SerializeType encoding, Map<String, Object> settings) {
        this.encoding = encoding;
        signer = settings.containsKey("accessKey") ? Signer.takeFrom(settings) : null;
    }

    Set<Map<String, Object>> exchanges() {
        return Set.copyOf(exchanges);
    }

    @Override
    public void doBeforeRequest(String server, RemotingCommand request) {
        request.setSerializeTypeCurrentRPC(encoding);
        if (signer != null) {
            signer.doBeforeRequest(server, request);
        }
    }

    @Override
    public void doAfterResponse(String server, RemotingCommand request, RemotingCommand response) {
        if (response != null) {
            exchanges.add(Map.of(
                "server", server,
                "requestCode", request.getCode(),
                "responseEncoding", response.getSerializeTypeCurrentRPC()));
        }
    }
}
