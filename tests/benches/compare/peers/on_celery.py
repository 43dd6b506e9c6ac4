"""Celery: a quorum queue, late acknowledgements, a process for each core, no results and no log line a task."""

import json
import os
import sys
import warnings

import adding
from celery import Celery

PROCESSES = os.cpu_count()

app = Celery(broker=os.environ["BROKER_URL"].removesuffix("%2f"))
app.conf.update(
    task_default_queue=os.environ["QUEUE"],
    task_default_queue_type="quorum",
    task_acks_late=True,
    task_ignore_result=True,
    worker_prefetch_multiplier=64,
    worker_enable_remote_control=False,
)
answer = app.task(name="answer")(adding.answer)

if sys.argv[1] == "fill":
    with app.producer_or_acquire() as producer:
        for line in sys.stdin:
            answer.apply_async([json.loads(line)], producer=producer)
    app.close()
else:
    warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=error"]
    app.worker_main(["--quiet", "worker", f"--concurrency={PROCESSES}", *quiet])
