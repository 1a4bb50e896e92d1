// With its telemetry off, promptfoo still posts an event to say so. This lets no request out.
import net from "node:net";

const refuse = () => {
  throw new Error("The benchmark is offline.");
};
globalThis.fetch = async () => refuse();
net.Socket.prototype.connect = refuse;
