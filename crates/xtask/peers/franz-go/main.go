// Counts the records of some topics with franz-go, which always checks CRCs unless told otherwise.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		fmt.Println(libraryVersion())
		return
	}
	if len(os.Args) < 4 {
		log.Fatal("usage: BOOTSTRAP RECORDS TOPIC...")
	}
	expected, err := strconv.Atoi(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(os.Args[1]),
		kgo.ConsumeTopics(os.Args[3:]...),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchMaxBytes(64<<20),
		kgo.FetchMaxPartitionBytes(1<<20),
	)
	if err != nil {
		log.Fatal(err)
	}
	counted := 0
	for counted < expected {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			log.Fatal(err)
		}
		counted += fetches.NumRecords()
	}
	fmt.Println(counted)
}

func libraryVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/twmb/franz-go" {
				return module.Version
			}
		}
	}
	return "of unknown version"
}
