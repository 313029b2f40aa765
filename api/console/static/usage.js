// Running sandboxes' usage, with the load between one measure and the next.
import { get } from "./api.js";

/** Returns a function that measures. Each usage has cpus from its second measure on. */
export function sampler(all) {
  let latest = new Map();
  return async () => {
    const report = await get("v1/usage", { all });
    for (const now of report.items) {
      const before = latest.get(now.id);
      if (before?.node !== now.node || now.cpu_seconds < before.cpu_seconds) continue;
      const seconds = (Date.parse(now.measured_at) - Date.parse(before.measured_at)) / 1000;
      if (seconds > 0) now.cpus = (now.cpu_seconds - before.cpu_seconds) / seconds;
    }
    latest = new Map(report.items.map((usage) => [usage.id, usage]));
    return { byID: latest, missing: report.missing_nodes };
  };
}

export const percent = (cpus) => (cpus === undefined ? "–" : `${Math.round(100 * cpus)}%`);

export const statusOf = (sandbox) => (sandbox.paused && sandbox.status === "stopped" ? "paused" : sandbox.status);
