// Holds a stack until a port takes connections. No slot is held between polls.
import { once } from "node:events";
import { connect } from "node:net";

/** @typedef {{RequestType: string, ResourceProperties: {Host?: string, Port?: string}}} Event */

export async function onEvent(/** @type {Event} */ { RequestType, ResourceProperties: { Host, Port } }) {
  if (RequestType === "Delete") return {};
  if (!Host || !Port) throw new Error("Host and Port are required");
  return { Data: { Address: `${Host}:${Port}` } };
}

export async function isComplete(/** @type {Event} */ { RequestType, ResourceProperties: { Host, Port } }) {
  if (RequestType === "Delete") return { IsComplete: true };
  const socket = connect({ host: Host, port: Number(Port) });
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(2000) });
    return { IsComplete: true };
  } catch {
    return { IsComplete: false };
  } finally {
    socket.destroy();
  }
}
