"""run TRIALS | rescore. MLflow keeps its default store in the working folder."""

import sys

import mlflow
import workload as w


@mlflow.trace(span_type="TOOL")
def lookup(order_id, query):
    return w.tool_result(order_id, query)


@mlflow.trace(span_type="AGENT")
def support(prompt, question, task, epoch):
    for step in range(w.CALLS):
        lookup(**w.tool_args(task, epoch, step))
    return w.answer(task, epoch)


def run(trials):
    keys = w.keys(int(trials))
    scores = [w.score(support(w.SYSTEM, w.question(task), task, epoch)) for task, epoch in keys]
    mlflow.flush_trace_async_logging()
    w.emit(done=len(scores), accuracy=sum(scores) / len(scores))


def rescore():
    from mlflow.genai import evaluate, scorer

    @scorer
    def all_refundable(trace):
        return w.rescore([span.outputs for span in trace.search_spans(span_type="TOOL")])

    result = evaluate(data=mlflow.search_traces(), scorers=[all_refundable])
    done = int(result.result_df["all_refundable/value"].count())
    w.emit(done=done, accuracy=result.metrics["all_refundable/mean"])


mlflow.set_experiment("support")
{"run": run, "rescore": rescore}[sys.argv[1]](*sys.argv[2:])
