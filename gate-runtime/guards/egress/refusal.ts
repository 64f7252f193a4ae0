/** Ends a connection to an open endpoint that misbehaves. Its message is the attempt's reason. */
export class Refusal extends Error {
  override readonly name = 'Refusal';
}
