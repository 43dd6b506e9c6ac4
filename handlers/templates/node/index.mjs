/**
 * Throw to fail. A request may come twice, so make each branch safe to repeat.
 * @param {Record<string, any>} request
 */
export async function handler(request) {
  if (request.RequestType === "Delete") {
    // Remove request.PhysicalResourceId here. If it is gone already, that is success.
    return {};
  }
  const name = request.ResourceProperties.Name ?? "world";
  // A new id on Update is a replacement: CloudFormation then sends a Delete for the old one.
  const PhysicalResourceId = request.PhysicalResourceId ?? `greeting-${request.RequestId}`;
  return { PhysicalResourceId, Data: { Greeting: `Hello, ${name}` } };
}
