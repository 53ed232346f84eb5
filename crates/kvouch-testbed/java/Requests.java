package kvouch.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Answers requests side by side, one line of JSON each, and ends the JVM when stdin ends. */
final class Requests {
  interface Handler {
    Object run(String op, JsonNode args) throws Exception;
  }

  private Requests() {}

  static void serve(Handler handler) throws IOException {
    PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    BufferedReader requests =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    ExecutorService pool = Executors.newCachedThreadPool();
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      JsonNode request = Json.MAPPER.readTree(line);
      pool.execute(() -> answers.println(answer(handler, request)));
    }
    Runtime.getRuntime().halt(0);
  }

  private static ObjectNode answer(Handler handler, JsonNode request) {
    ObjectNode answer = Json.MAPPER.createObjectNode().set("id", request.get("id"));
    try {
      Object result = handler.run(request.get("op").asText(), request.get("args"));
      return answer.set("ok", Json.MAPPER.valueToTree(result));
    } catch (Exception | LinkageError failure) {
      StringWriter trace = new StringWriter();
      failure.printStackTrace(new PrintWriter(trace));
      return answer.put("error", trace.toString());
    }
  }
}
