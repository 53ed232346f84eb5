// Counts the records of some topics with librdkafka's consume callback, the fastest of its ways to consume.

#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const SETTINGS[][2] = {
    {"check.crcs", "true"},
    {"enable.auto.commit", "false"},
    {"enable.auto.offset.store", "false"},
    {"fetch.max.bytes", "67108864"},
    {"max.partition.fetch.bytes", "1048576"},
    {"fetch.wait.max.ms", "10"},
    // With the defaults, a full queue stops the fetching for a second.
    {"queued.min.messages", "1000000"},
    {"queued.max.messages.kbytes", "262144"},
#if RD_KAFKA_VERSION >= 0x02020000
    {"fetch.queue.backoff.ms", "1"},
#endif
};

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(EXIT_FAILURE);
}

static rd_kafka_t *open_consumer(const char *bootstrap) {
    char why[512];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    if (rd_kafka_conf_set(conf, "bootstrap.servers", bootstrap, why, sizeof why) != RD_KAFKA_CONF_OK) {
        fail(why);
    }
    for (size_t i = 0; i < sizeof SETTINGS / sizeof *SETTINGS; i++) {
        if (rd_kafka_conf_set(conf, SETTINGS[i][0], SETTINGS[i][1], why, sizeof why) != RD_KAFKA_CONF_OK) {
            fail(why);
        }
    }
    rd_kafka_t *consumer = rd_kafka_new(RD_KAFKA_CONSUMER, conf, why, sizeof why);
    if (!consumer) {
        fail(why);
    }
    return consumer;
}

static void start_topic(rd_kafka_t *consumer, const char *name, rd_kafka_queue_t *queue) {
    rd_kafka_topic_t *topic = rd_kafka_topic_new(consumer, name, NULL);
    if (!topic) {
        fail(rd_kafka_err2str(rd_kafka_last_error()));
    }
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t error = rd_kafka_metadata(consumer, 0, topic, &metadata, 10000);
    if (error || (error = metadata->topics[0].err)) {
        fail(rd_kafka_err2str(error));
    }
    for (int partition = 0; partition < metadata->topics[0].partition_cnt; partition++) {
        // The logs start at 0, and to say so spares a look-up.
        if (rd_kafka_consume_start_queue(topic, partition, 0, queue) == -1) {
            fail(rd_kafka_err2str(rd_kafka_last_error()));
        }
    }
    rd_kafka_metadata_destroy(metadata);
}

static void count(rd_kafka_message_t *message, void *counted) {
    if (message->err) {
        fail(rd_kafka_message_errstr(message));
    }
    ++*(long long *)counted;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        puts(rd_kafka_version_str());
        return EXIT_SUCCESS;
    }
    if (argc < 4) {
        fail("usage: BOOTSTRAP RECORDS TOPIC...");
    }
    rd_kafka_t *consumer = open_consumer(argv[1]);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(consumer);
    for (int i = 3; i < argc; i++) {
        start_topic(consumer, argv[i], queue);
    }
    long long counted = 0;
    for (long long expected = atoll(argv[2]); counted < expected;) {
        if (rd_kafka_consume_callback_queue(queue, 100, count, &counted) == -1) {
            fail(rd_kafka_err2str(rd_kafka_last_error()));
        }
    }
    printf("%lld\n", counted);
    fflush(stdout);
    // An orderly shutdown would add to the time, and is no part of reading.
    _Exit(EXIT_SUCCESS);
}
