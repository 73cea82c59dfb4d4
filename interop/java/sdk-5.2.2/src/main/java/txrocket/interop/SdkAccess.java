package txrocket.interop;

import java.util.concurrent.Callable;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;

/** Where a client connects and how it signs. All else is left as the SDK has it. */
public final class SdkAccess {
    static final ClientServiceProvider SDK = ClientServiceProvider.loadService();

    public String endpoints;
    public String accessKey;
    public String secretKey;
    public boolean plaintext;

    ClientConfiguration configuration() {
        var builder = ClientConfiguration.newBuilder().setEndpoints(endpoints);
        if (accessKey != null) {
            builder.setCredentialProvider(
                new StaticSessionCredentialsProvider(accessKey, secretKey));
        }
        if (plaintext) {
            builder.enableSsl(false);
        }
        return builder.build();
    }

    /** The SDK says only that its service has failed, so this throws the reason instead. */
    static <T> T start(Callable<T> build) throws Throwable {
        try {
            return build.call();
        } catch (IllegalStateException failure) {
            Throwable reason = failure;
            while (reason.getCause() != null) {
                reason = reason.getCause();
            }
            throw reason;
        }
    }

    /** A consumer's close waits out its long polls, so no command waits for a close. */
    static void closeInBackground(AutoCloseable client) {
        new Thread(() -> {
            try {
                client.close();
            } catch (Exception error) {
                error.printStackTrace();
            }
        }).start();
    }
}
