// Gives the SHA-256 of a text, as a Function Compute function behind a ROS custom resource.
import { createHash } from "node:crypto";

/**
 * @param {Buffer} event
 * @param {{logger: Console}} context
 */
export async function handler(event, context) {
  const { RequestType, RequestId, StackId, LogicalResourceId, ResourceProperties, ResponseURL } = JSON.parse(`${event}`);
  context.logger.info(`${RequestType} of ${LogicalResourceId}`);
  const Data = { Sha256: createHash("sha256").update(ResourceProperties.Text ?? "").digest("hex") };
  const reply = { Status: "SUCCESS", RequestId, StackId, LogicalResourceId, PhysicalResourceId: "digest", Data };
  await fetch(ResponseURL, { method: "POST", body: JSON.stringify(reply) });
}
