package txrocket.interop;

import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;

/** Apache's hook for access control, which only the 4.9.7 classpath has. */
final class Signer {
    private Signer() {}

    /** Takes "accessKey" and "secretKey" out of the settings. Null if they are not there. */
    static RPCHook takeFrom(Map<String, Object> settings) {
        String key = (String) settings.remove("accessKey");
        String secret = (String) settings.remove("secretKey");
        return key == null ? null : new AclClientRPCHook(new SessionCredentials(key, secret));
    }
}
