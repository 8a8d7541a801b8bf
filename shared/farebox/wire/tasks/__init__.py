"""The protocols that are no conversation. Their size is in the request, and their usage has its own shape."""

from farebox.wire.tasks import images, moderations, rerank, speech, transcriptions

TASKS = {
    "images": images.TASK,
    "transcriptions": transcriptions.TASK,
    "speech": speech.TASK,
    "moderations": moderations.TASK,
    "rerank": rerank.TASK,
}
