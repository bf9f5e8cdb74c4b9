# Set ANTHROPIC_API_KEY as a masked variable, and TRACEQA_PACKAGE to a wheel or a git+https address.
traceqa:
  image: python:3.12
  services:
    - docker:dind
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_TLS_VERIFY: "1"
    DOCKER_CERT_PATH: /certs/client
  cache:
    key: traceqa-store
    paths: [.traceqa]
    when: always # A failed gate has paid for its verdicts too.
  script:
    - pip install "$TRACEQA_PACKAGE"
    - >-
      traceqa run traces --gate --max-cost 10 --junit traceqa-report/junit.xml
      --markdown traceqa-report/summary.md --html traceqa-report/report.html
  after_script:
    - traceqa results --json > traceqa-report/results.jsonl
    - traceqa prune
  artifacts:
    when: always
    paths: [traceqa-report]
    reports:
      junit: traceqa-report/junit.xml
