# @package _global_
# Python in a sandbox, in SimpleTIR's protocol, with answers compared as mathematics.
tool:
  name: python
  max_chars: 512
protocol:
  style: boxed
  prompt: |-
    Solve the problem. You may write {call_form}; it runs on its own, with NumPy and SymPy, and you see what it prints. Finish with {answer_form}, or by calling final_answer(value) in a program.{confidence_request}

    Problem: {question}
agent:
  max_turns: 5
reward:
  matching: math
grpo:
  drop_void_episodes: true
