// Numbers and times as people read them.

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 5);
  const value = count / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function age(time) {
  const seconds = Math.max((Date.now() - Date.parse(time)) / 1000, 0);
  if (seconds < 60) return "just now";
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} hours ago`;
  return `${Math.floor(seconds / 86400)} days ago`;
}

export function moment(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

export const count = (n, one, many = `${one}s`) => `${n} ${n === 1 ? one : many}`;

export const hostPort = (host, port) => (host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`);
