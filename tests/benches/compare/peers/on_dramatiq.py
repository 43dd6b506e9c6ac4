"""Dramatiq: a process of four threads for each core. It declares only classic queues, which cost the broker less."""

import json
import os
import sys

import adding
import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

broker = RabbitmqBroker(url=os.environ["BROKER_URL"])
dramatiq.set_broker(broker)
answer = dramatiq.actor(adding.answer, queue_name=os.environ["QUEUE"])

if __name__ == "__main__":
    if sys.argv[1] == "fill":
        for line in sys.stdin:
            answer.send(json.loads(line))
        broker.close()
    else:
        os.environ["dramatiq_queue_prefetch"] = "128"
        command = ["-B", "-m", "dramatiq", "on_dramatiq", "--threads=4", f"--log-file={os.devnull}"]
        os.execv(sys.executable, [sys.executable, *command])
