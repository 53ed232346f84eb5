apiVersion: v2
name: kvouch
description: Answers, with evidence, whether a Kafka pipeline is well.
version: 0.1.0
appVersion: 0.1.0
