// Folds a run's events into its status and totals.

const STATUS_AFTER = { queued: "queued", started: "running", resumed: "running", waiting: "waiting" };

export class Progress {
  state = {};
  ended = false;

  /** Returns whether the event changed anything. */
  add({ stream, type, data }) {
    if (stream === "final") this.end(data);
    else if (stream === "usage" && data.total) this.#charge(data);
    else if (stream !== "lifecycle" || this.ended) return false;
    else if (type === "attempt_started") this.state.attempts = data.attempt;
    else if (Object.hasOwn(STATUS_AFTER, type)) this.state.status = STATUS_AFTER[type];
    else return false;
    return true;
  }

  end(result) {
    this.ended = true;
    Object.assign(this.state, result, { costUsd: result.costUsd });
  }

  #charge({ call, total }) {
    this.state.model = call.model;
    const { tokensSpent, costUsd, ...usage } = total;
    if (!this.ended) Object.assign(this.state, { tokensSpent, costUsd, usage });
  }
}
