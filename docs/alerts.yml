# Example Prometheus rules. The figures are the whole deployment's, so scrape one address, as the job "bide".
groups:
  - name: bide
    rules:
      - alert: BideDown
        expr: up{job="bide"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: /metrics does not answer. Ask /readyz whether the cause is PostgreSQL.

      - alert: BideQueueHasNoWorker
        expr: bide_queue_workers == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No worker serves the {{ $labels.queue }} queue. Nothing is lost. Start one.

      - alert: BideQueueNotAnswering
        expr: bide_queue_unanswered_seconds > 60 and bide_queue_workers > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The workers of the {{ $labels.queue }} queue are all busy, stuck, or cut off from Redis.

      - alert: BideQueueBehind
        expr: bide_queue_late_seconds > 300 and bide_queue_paused == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The {{ $labels.queue }} queue is {{ $value | humanizeDuration }} behind. Add workers.

      - alert: BideQueueLeftPaused
        expr: bide_queue_paused == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The {{ $labels.queue }} queue has been paused for an hour. `bide resume` resumes it.

      - alert: BideDeadlinesFailing
        expr: bide_deadlines_failing > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} deadlines keep failing to fire. The dashboard leads to their errors."

      - alert: BideRecoveryActionOpen
        expr: bide_recovery_actions_open > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} recovery actions wait for an operator. None resolves itself."

      - alert: BideRunsFailing
        expr: >-
          sum(increase(bide_segments_total{closure="failed"}[15m]))
          / sum(increase(bide_segments_total{closure=~"failed|completed"}[15m])) > 0.1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs that finish are failing."

      - alert: BideWorkersCrashing
        expr: increase(bide_segments_total{closure="worker-crash"}[15m]) > 3
        labels: {severity: ticket}
        annotations:
          summary: Workers are dying while they hold runs. Look for a step that runs out of memory.

      - alert: BideTasksUnanswerable
        expr: bide_tasks_unanswerable > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} open tasks have too few people left to answer them. Reassign them."

      - alert: BideOutboxBehind
        expr: bide_outbox_due{age="over_1h"} > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} messages have been due for over an hour."

      - alert: BideOutboxGivingUp
        expr: increase(bide_outbox_retry_exhausted_total[1h]) > 0
        labels: {severity: ticket}
        annotations:
          summary: Messages by {{ $labels.channel }} have used up their attempts.

      - alert: BideRepositoriesFailing
        expr: bide_repositories{status="backoff-suppressed"} > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} repositories have been failing to sync for an hour."
