// Produces or consumes records of 100 bytes as fast as librdkafka can, and prints how many it has done so far.

#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RECORD_BYTES = 100, BATCH = 1000, RECORDS_A_LINE = 5000 };

static const char *const CONSUMER_SETTINGS[][2] = {
    {"auto.offset.reset", "earliest"},
    {"fetch.wait.max.ms", "10"},
#if RD_KAFKA_VERSION >= 0x02020000
    // By default, a full queue stops the fetching for a second.
    {"fetch.queue.backoff.ms", "1"},
#else
    // A full queue stops the fetching for a second, so it must hold more than a second's records.
    {"queued.min.messages", "10000000"},
    {"queued.max.messages.kbytes", "2097151"},
#endif
};

static long long done;

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(EXIT_FAILURE);
}

static void set(rd_kafka_conf_t *conf, const char *name, const char *value) {
    char why[512];
    if (rd_kafka_conf_set(conf, name, value, why, sizeof why) != RD_KAFKA_CONF_OK) {
        fail(why);
    }
}

static void count(const rd_kafka_message_t *message) {
    if (message->err) {
        fail(rd_kafka_err2str(message->err));
    }
    if (++done % RECORDS_A_LINE == 0) {
        printf("%lld\n", done);
        fflush(stdout);
    }
}

static void on_delivery(rd_kafka_t *producer, const rd_kafka_message_t *message, void *opaque) {
    (void)producer, (void)opaque;
    count(message);
}

static void produce(rd_kafka_t *producer, const char *name, long long records) {
    rd_kafka_topic_t *topic = rd_kafka_topic_new(producer, name, NULL);
    if (!topic) {
        fail(rd_kafka_err2str(rd_kafka_last_error()));
    }
    char value[RECORD_BYTES];
    memset(value, 'x', sizeof value);
    for (long long sent = 0; sent < records; sent++) {
        memcpy(value, &sent, sizeof sent);
        while (rd_kafka_produce(topic, RD_KAFKA_PARTITION_UA, RD_KAFKA_MSG_F_COPY, value, sizeof value, NULL, 0,
                                NULL)) {
            if (rd_kafka_last_error() != RD_KAFKA_RESP_ERR__QUEUE_FULL) {
                fail(rd_kafka_err2str(rd_kafka_last_error()));
            }
            rd_kafka_poll(producer, 10);
        }
        if (sent % BATCH == 0) {
            rd_kafka_poll(producer, 0);
        }
    }
    rd_kafka_flush(producer, -1);
    rd_kafka_topic_destroy(topic);
}

static void consume(rd_kafka_t *consumer, const char *name, long long records) {
    rd_kafka_poll_set_consumer(consumer);
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, name, RD_KAFKA_PARTITION_UA);
    rd_kafka_resp_err_t error = rd_kafka_subscribe(consumer, topics);
    if (error) {
        fail(rd_kafka_err2str(error));
    }
    rd_kafka_topic_partition_list_destroy(topics);
    rd_kafka_queue_t *queue = rd_kafka_queue_get_consumer(consumer);
    while (done < records) {
        rd_kafka_message_t *messages[BATCH];
        size_t wanted = records - done < BATCH ? records - done : BATCH;
        ssize_t got = rd_kafka_consume_batch_queue(queue, 100, messages, wanted);
        for (ssize_t i = 0; i < got; i++) {
            count(messages[i]);
            rd_kafka_message_destroy(messages[i]);
        }
    }
    rd_kafka_queue_destroy(queue);
    rd_kafka_consumer_close(consumer);
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        puts(rd_kafka_version_str());
        return EXIT_SUCCESS;
    }
    if (argc < 4) {
        fail("usage: produce|consume TOPIC RECORDS NAME=VALUE...");
    }
    int produces = strcmp(argv[1], "produce") == 0;
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    if (produces) {
        rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    } else {
        for (size_t i = 0; i < sizeof CONSUMER_SETTINGS / sizeof *CONSUMER_SETTINGS; i++) {
            set(conf, CONSUMER_SETTINGS[i][0], CONSUMER_SETTINGS[i][1]);
        }
    }
    for (int i = 4; i < argc; i++) {
        char *equals = strchr(argv[i], '=');
        if (!equals) {
            fail("a setting is NAME=VALUE");
        }
        *equals = '\0';
        set(conf, argv[i], equals + 1);
    }
    char why[512];
    rd_kafka_t *client = rd_kafka_new(produces ? RD_KAFKA_PRODUCER : RD_KAFKA_CONSUMER, conf, why, sizeof why);
    if (!client) {
        fail(why);
    }
    (produces ? produce : consume)(client, argv[2], atoll(argv[3]));
    // The plug-in says goodbye in here.
    rd_kafka_destroy(client);
    printf("%lld\n", done);
    return EXIT_SUCCESS;
}
