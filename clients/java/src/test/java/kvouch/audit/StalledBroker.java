package kvouch.audit;

import static java.util.Collections.singletonList;

import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import org.apache.kafka.common.message.ApiVersionsResponseData;
import org.apache.kafka.common.message.ApiVersionsResponseData.ApiVersion;
import org.apache.kafka.common.message.MetadataResponseData;
import org.apache.kafka.common.message.MetadataResponseData.MetadataResponseBroker;
import org.apache.kafka.common.message.MetadataResponseData.MetadataResponsePartition;
import org.apache.kafka.common.message.MetadataResponseData.MetadataResponseTopic;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.requests.ResponseHeader;
import org.apache.kafka.common.utils.Utils;

/**
 * Leads one topic, and never answers a write. A producer buffers nothing until it knows a leader.
 */
final class StalledBroker implements AutoCloseable {
  static final String TOPIC = "_kvouch-receipts";
  private static final String HOST = "127.0.0.1";

  private final ServerSocket listener = new ServerSocket(0, 0, InetAddress.getByName(HOST));

  StalledBroker() throws IOException {
    new Thread(this::accept).start();
  }

  String address() {
    return HOST + ":" + listener.getLocalPort();
  }

  @Override
  public void close() throws IOException {
    listener.close();
  }

  private void accept() {
    try {
      while (true) {
        Socket client = listener.accept();
        new Thread(() -> serve(client)).start();
      }
    } catch (IOException closed) {
      // The test is over.
    }
  }

  private void serve(Socket client) {
    try (DataInputStream in = new DataInputStream(client.getInputStream())) {
      DataOutputStream out = new DataOutputStream(client.getOutputStream());
      while (true) {
        byte[] request = new byte[in.readInt()];
        in.readFully(request);
        RequestHeader asked = RequestHeader.parse(ByteBuffer.wrap(request));
        if (asked.apiKey() != ApiKeys.PRODUCE) {
          ApiMessage body = asked.apiKey() == ApiKeys.METADATA ? metadata() : versions();
          ResponseHeader head = asked.toResponseHeader();
          ByteBuffer reply =
              RequestUtils.serialize(head.data(), head.headerVersion(), body, asked.apiVersion());
          out.writeInt(reply.remaining());
          out.write(Utils.toArray(reply));
        }
      }
    } catch (IOException closed) {
      // The producer has hung up.
    }
  }

  private static ApiMessage versions() {
    ApiVersionsResponseData versions = new ApiVersionsResponseData();
    for (ApiKeys key : new ApiKeys[] {ApiKeys.PRODUCE, ApiKeys.METADATA}) {
      versions.apiKeys().add(new ApiVersion().setApiKey(key.id).setMaxVersion((short) 9));
    }
    return versions;
  }

  private ApiMessage metadata() {
    MetadataResponseData metadata = new MetadataResponseData();
    metadata
        .brokers()
        .add(new MetadataResponseBroker().setHost(HOST).setPort(listener.getLocalPort()));
    MetadataResponseTopic topic = new MetadataResponseTopic().setName(TOPIC);
    metadata.topics().add(topic.setPartitions(singletonList(new MetadataResponsePartition())));
    return metadata;
  }
}
