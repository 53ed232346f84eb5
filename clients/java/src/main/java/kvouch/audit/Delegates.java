package kvouch.audit;

import java.util.Map;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.ClusterResourceListener;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigException;

/** The serializer or deserializer that a wrapper stands in for. */
final class Delegates {
  private Delegates() {}

  /** Throws as the client would for its own setting, since no record can pass without it. */
  static <T> T create(Map<String, ?> configs, String key, Class<T> kind, Class<?> wrapper) {
    Object name = configs.get(key);
    Class<?> type = (Class<?>) ConfigDef.parseType(key, name, ConfigDef.Type.CLASS);
    if (type == null || type == wrapper || !kind.isAssignableFrom(type)) {
      throw new ConfigException(key, name, "it must name the " + kind.getSimpleName() + " to wrap");
    }
    try {
      return kind.cast(type.getConstructor().newInstance());
    } catch (ReflectiveOperationException error) {
      ConfigException refusal = new ConfigException(key, name, "it cannot be constructed");
      refusal.initCause(error);
      throw refusal;
    }
  }

  static void tell(Object delegate, ClusterResource cluster) {
    if (delegate instanceof ClusterResourceListener) {
      ((ClusterResourceListener) delegate).onUpdate(cluster);
    }
  }
}
