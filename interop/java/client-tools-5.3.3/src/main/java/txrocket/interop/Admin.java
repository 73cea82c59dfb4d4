package txrocket.interop;

import java.util.Map;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The library behind mqadmin 5 and the dashboard. Tests call its inherited methods directly. */
public final class Admin extends DefaultMQAdminExt implements AutoCloseable {
    public Admin(Map<String, Object> settings) throws Throwable {
        Settings.apply(this, settings);
        start();
    }

    @Override
    public void close() {
        shutdown();
    }
}
