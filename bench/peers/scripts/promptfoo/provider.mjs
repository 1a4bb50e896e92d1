// The workload is Python's, so its trials are made beforehand.
import { readFileSync } from "node:fs";

const trials = readFileSync("trials.jsonl", "utf8").split("\n");

export default class Scripted {
  id = () => "scripted";
  callApi = async (prompt, { vars }) => ({ output: trials[vars.n] });
}
